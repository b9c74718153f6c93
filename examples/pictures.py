"""The notebooks' pictures of people."""

import matplotlib.pyplot as plt

from reid_zoo.data.images import read_image

RIGHT, WRONG, PLAIN = "#2a9d68", "#d9534a", "#999999"


def show(rows, title=None):
    """Draw rows of (image, caption, frame colour)."""
    width = max(map(len, rows))
    figure, grid = plt.subplots(len(rows), width, figsize=(width, 2 * len(rows)), squeeze=False)
    for row, cells in zip(rows, grid, strict=True):
        for (image, caption, colour), axes in zip(row, cells, strict=False):
            axes.imshow(read_image(image, (128, 64)))
            axes.set(xticks=[], yticks=[])
            axes.set_title(caption, fontsize=8, parse_math=False)
            axes.spines[:].set(color=colour, linewidth=3)
        for axes in cells[len(row) :]:
            axes.set_axis_off()
    figure.suptitle(title)
    figure.tight_layout()
    plt.show()


def show_matches(gallery, queries, title=None, k=8):
    """Search for each (image, person, camera). Where people are known, right answers get a green frame."""
    rows = []
    for image, person, camera in queries:
        row = [(image, f"query\n{camera or ''}", PLAIN)]
        for match in gallery.search(image, k, camera=camera)[0]:
            colour = PLAIN if not (person and match.person) else RIGHT if match.person == person else WRONG
            row.append((gallery.picture(match.id), f"{match.distance} bits\n{match.camera or ''}", colour))
        rows.append(row)
    show(rows, title)
