"""Each family as its source writes it, evaluated with as many digits as its cancellations need."""

from itertools import product

import mpmath as mp
import numpy as np
from scipy import integrate, special

SIDES = list(product((1, -1), repeat=2))


def frank(u, v, theta):
    return -mp.log(1 + mp.expm1(-theta * u) * mp.expm1(-theta * v) / mp.expm1(-theta)) / theta


def clayton(u, v, theta):
    return (u**-theta + v**-theta - 1) ** (-1 / theta)


def joe(u, v, theta):
    a, b = (1 - u) ** theta, (1 - v) ** theta
    return 1 - (a + b - a * b) ** (1 / theta)


def bb7(u, v, theta, delta):
    return 1 - (1 - clayton(1 - (1 - u) ** theta, 1 - (1 - v) ** theta, delta)) ** (1 / theta)


def plackett(u, v, theta):
    s = 1 + (theta - 1) * (u + v)
    return (s - mp.sqrt(s * s - 4 * u * v * theta * (theta - 1))) / (2 * (theta - 1))


def lobe(u, kappa, p=1):
    return mp.sinpi(kappa * u) ** p / (mp.pi * p * kappa)


def chesneau(kappa1, kappa2, p1=1, p2=1):
    return lambda u, v, theta: u * v + theta * lobe(u, kappa1, p1) * lobe(v, kappa2, p2)


def series(order1, order2):
    def cdf(u, v, *theta):
        f, g = ([lobe(x, k + 1) for k in range(n)] for x, n in ((u, order1), (v, order2)))
        return u * v + sum(x * a * b for x, (a, b) in zip(theta, product(f, g), strict=True))

    return cdf


CDFS = {
    "amh": lambda u, v, theta: u * v / (1 - theta * (1 - u) * (1 - v)),
    "bb7": bb7,
    "chesneau(2,1,3,1.5)": chesneau(2, 1, 3, 1.5),
    "chesneau(2,3,2,1)": chesneau(2, 3, 2, 1),
    "clayton": clayton,
    "fgm": lambda u, v, theta: u * v * (1 + theta * (1 - u) * (1 - v)),
    "frank": frank,
    "gumbel": lambda u, v, t: mp.exp(-(((-mp.log(u)) ** t + (-mp.log(v)) ** t) ** (1 / t))),
    "independence": lambda u, v, theta: u * v,
    "joe": joe,
    "nm(1,2)": chesneau(1, 2),
    "nm(3,1)": chesneau(3, 1),
    "plackett": plackett,
    "series(2,3)": series(2, 3),
}
ROTATED = {
    0: lambda cdf, u, v: cdf(u, v),
    90: lambda cdf, u, v: v - cdf(1 - u, v),
    180: lambda cdf, u, v: u + v - 1 + cdf(1 - u, 1 - v),
    270: lambda cdf, u, v: u - cdf(u, 1 - v),
}


def from_cdf(name, rotation, theta, x, y):
    """At the logits x and y: the logs of the density, of h and 1 - h, and of the four quadrants."""
    parameters = [mp.mpf(float(value)) for value in np.ravel(theta)]

    def cdf(u, v):
        return ROTATED[rotation](lambda *point: CDFS[name](*point, *parameters), u, v)

    with mp.workdps(120 + int(max(2, *np.ravel(theta)) * (abs(x) + abs(y)))):
        u, v = mp.sigmoid(x), mp.sigmoid(y)
        du, dv = (p * (1 - p) * mp.mpf(10) ** -20 for p in (u, v))
        c = cdf(u, v)
        h = (cdf(u, v + dv) - c) / dv
        density = ((cdf(u + du, v + dv) - cdf(u + du, v)) / dv - h) / du
        terms = density, h, 1 - h, c, u - c, v - c, 1 - u - v + c
    return [float(mp.log(term)) for term in terms]


def elliptical(x, y, rho, nu=np.inf):
    """As `from_cdf`, from SciPy's univariate laws. Quadrants are integrals of h over V."""

    def quantile(logit):
        tail = special.expit(-abs(logit))
        return -np.sign(logit) * (special.stdtrit(nu, tail) if nu < np.inf else special.ndtri(tail))

    def spread(t):
        return np.sqrt((1 - rho * rho) * (1 + t * t / nu) / (1 + 1 / nu))

    def log_pdf(t, df):
        if df == np.inf:
            return -(t * t + np.log(2 * np.pi)) / 2
        return -(df + 1) / 2 * np.log1p(t * t / df) - special.betaln(df / 2, 0.5) - np.log(df) / 2

    def log_h(t, side):
        z = side * (s - rho * t) / spread(t)
        return np.log(special.stdtr(nu + 1, z)) if nu < np.inf else special.log_ndtr(z)

    def log_quadrant(side_u, side_v):
        def log_integrand(w):
            t = -side_v * np.sinh(w)
            return log_pdf(t, nu) + log_h(t, side_u) + np.log(np.cosh(w))

        start = np.arcsinh(-side_v * t)
        end = max(start, abs(np.arcsinh(s))) + (4 + 36 / nu)
        cuts = start + (end - start) * np.r_[0, np.geomspace(1e-7, 0.005, 12), 0.01:1:200j]
        with np.errstate(divide="ignore"):
            panels = integrate.tanhsinh(log_integrand, cuts[:-1], cuts[1:], log=True, maxlevel=4)
        return special.logsumexp(panels.integral.real)

    s, t = quantile(x), quantile(y)
    log_density = log_pdf((s - rho * t) / spread(t), nu + 1) - np.log(spread(t)) - log_pdf(s, nu)
    return [log_density, log_h(t, 1), log_h(t, -1), *(log_quadrant(*sides) for sides in SIDES)]


def textbook(name, rotation, theta, x, y):
    if name in CDFS:
        return from_cdf(name, rotation, theta, x, y)
    rho, *nu = np.ravel(theta)
    return elliptical(x, y, -rho if rotation % 180 else rho, *nu)


def all_terms(c, x, y, parameters):
    """What `textbook` gives, from the library."""
    return [
        c.log_density(x, y, parameters),
        *(c.log_conditional(x, y, parameters, side) for side in (1.0, -1.0)),
        *(c.log_quadrant(x, y, parameters, *map(float, sides)) for sides in SIDES),
    ]
