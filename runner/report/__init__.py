"""From runs to a page, a table or a figure. Nothing here imports torch."""
