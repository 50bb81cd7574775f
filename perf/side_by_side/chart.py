"""SVG primitives, and the bar chart with a panel for each workload's headline metric."""

from html import escape

from plan import Contender
from results import Results, format_number

COLUMNS = 2
MARGIN = 16
PANEL_WIDTH = 440
LABEL_WIDTH = 150
BAR_WIDTH = 220
HEADING_HEIGHT = 44
ROW_HEIGHT = 19
STYLE = """
text { font: 12px system-ui, sans-serif; fill: #24292f }
.title { font-size: 13px; font-weight: 600 }
.note { fill: #57606a }
.ringcall { fill: #d9622b }
.peer { fill: #8c959f }
.end { text-anchor: end }
.middle { text-anchor: middle }
.grid { stroke: #d0d7de }
.curve { fill: none; stroke-width: 2 }
line { stroke: #24292f }
"""


def render_chart(all_results: list[Results]) -> str:
    rows = max(len(list_servers(results)) for results in all_results)
    height = HEADING_HEIGHT + ROW_HEIGHT * rows
    note = "Bars are medians; lines span the rounds."
    return render_panels(
        "ringcall beside its peers", [render_panel(each) for each in all_results], height, note
    )


def render_panels(title: str, contents: list[str], content_height: int, note: str) -> str:
    """Renders an SVG document with `contents` in a grid and `note` below."""
    panel_height = content_height + MARGIN
    groups = []
    for index, content in enumerate(contents):
        row, column = divmod(index, COLUMNS)
        transform = f"translate({MARGIN + column * PANEL_WIDTH} {MARGIN + row * panel_height})"
        groups.append(f'<g transform="{transform}">\n{content}\n</g>')
    width = 2 * MARGIN + PANEL_WIDTH * min(COLUMNS, len(groups))
    height = 2 * MARGIN + panel_height * -(-len(groups) // COLUMNS)
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}"'
            f' viewBox="0 0 {width} {height}" role="img">',
            f"<title>{escape(title)}</title>",
            f"<style>{STYLE}</style>",
            '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
            *groups,
            render_text(MARGIN, height - MARGIN, note, "note"),
            "</svg>\n",
        ]
    )


def render_panel(results: Results) -> str:
    workload = results.workload
    spreads = {each: results.get_spread(each, workload.headline) for each in list_servers(results)}
    # The medians set the scale, so that one stalled round cannot flatten every bar.
    axis_max = 1.1 * max((spread.median for spread in spreads.values() if spread), default=1)

    def scale_x(value: float) -> float:
        return round(LABEL_WIDTH + BAR_WIDTH * min(value / axis_max, 1), 1)

    parts = [
        render_text(0, 12, workload.describe(), "title"),
        render_text(0, 29, f"{workload.headline.value} (lower is better)", "note"),
    ]
    for row, (contender, spread) in enumerate(spreads.items()):
        y = HEADING_HEIGHT + ROW_HEIGHT * row + 6
        parts.append(render_text(0, y + 4, contender.name))
        if not spread:
            parts.append(render_text(LABEL_WIDTH, y + 4, "failed", "note"))
            continue
        kind = "ringcall" if contender.is_ringcall else "peer"
        length = round(max(scale_x(spread.median) - LABEL_WIDTH, 1), 1)
        parts += [
            f'<rect class="{kind}" x="{LABEL_WIDTH}" y="{y - 7}" width="{length}" height="14"/>',
            f'<line x1="{scale_x(spread.low)}" x2="{scale_x(spread.high)}" y1="{y}" y2="{y}"/>',
            render_text(scale_x(spread.high) + 6, y + 4, format_number(spread.median)),
        ]
    return "\n".join(parts)


def render_text(x: float, y: float, content: str, kind: str = "") -> str:
    style = f' class="{kind}"' if kind else ""
    return f'<text x="{x:g}" y="{y:g}"{style}>{escape(content)}</text>'


def list_servers(results: Results) -> list[Contender]:
    return [each for each in results.contenders if not each.compares_clients]
