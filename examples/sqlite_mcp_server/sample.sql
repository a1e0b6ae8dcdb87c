CREATE TABLE books (id INTEGER PRIMARY KEY, title TEXT NOT NULL, year INTEGER);
CREATE TABLE loans (
    id INTEGER PRIMARY KEY,
    book_id INTEGER NOT NULL REFERENCES books,
    lent TEXT NOT NULL,
    returned TEXT
);

INSERT INTO books VALUES (1, 'Frankenstein', 1818), (2, 'Moby-Dick', 1851), (3, 'Dracula', 1897);
INSERT INTO loans (book_id, lent, returned) VALUES
    (1, '2026-01-05', '2026-01-19'),
    (2, '2026-01-12', '2026-03-30'),
    (1, '2026-02-02', '2026-02-10'),
    (3, '2026-02-20', '2026-03-06'),
    (1, '2026-03-15', NULL);
