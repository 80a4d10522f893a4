"""The HTML report of a table. `contents` builds its data, and `page` renders and writes it."""
