"""The models that users build from a data frame."""
