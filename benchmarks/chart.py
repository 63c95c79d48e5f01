"""The comparisons with peers, as bars on a logarithmic scale."""

import math
from collections.abc import Sequence
from xml.sax.saxutils import escape

from benchmarks.rig import PEERS
from benchmarks.targets import Outcome

_LEFT, _DOUBLING, _ROW = 440, 62, 24


def _x(lead: float) -> float:
    return round(_LEFT + _DOUBLING * math.log2(lead), 1)


def draw(outcomes: Sequence[Outcome]) -> str:
    rows = [each for each in outcomes if each.target.cases[-1].split()[0] in PEERS]
    bottom = 40 + _ROW * len(rows)
    parts = ['<text x="12" y="22" font-weight="bold">How many times better than the peer. The tick is the goal.</text>']
    for lead in (1, 2, 4, 8, 16, 32):
        parts.append(f'<path d="M{_x(lead)} 34V{bottom}" stroke="#d0d7de"/>')
        parts.append(f'<text x="{_x(lead)}" y="{bottom + 16}" text-anchor="middle">{lead}x</text>')
    for number, outcome in enumerate(rows):
        target, y, end = outcome.target, 40 + _ROW * number, _x(min(max(outcome.lead, 0.7), 40))
        goal = _x(target.goal if target.higher_is_better else 1 / target.goal)
        colour = "#2f81f7" if outcome.is_met else "#d4760a"
        label = f'{escape(target.measure)} <tspan fill="#57606a">vs {target.rival}</tspan>'
        parts += [
            f'<text x="12" y="{y + 13}">{label}</text>',
            f'<path d="M{_LEFT} {y + 8}H{end}" stroke-width="16" stroke="{colour}"/>',
            f'<path d="M{goal} {y - 2}v20" stroke-width="2" stroke="#1f2328"/>',
            f'<text x="{max(end, goal) + 6}" y="{y + 13}">{outcome.lead:.1f}x</text>',
        ]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="830" height="{bottom + 26}" font-family="sans-serif" '
        'font-size="13" fill="#1f2328">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )
