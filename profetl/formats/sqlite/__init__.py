"""SQLite files: reading their pages directly (`pages`, `records`), and writing many rows (`insert`, `cells`, `trees`).

The page reader is here for speed and for salvage. It is 2.8 times as fast as ADBC, the fastest driver. It keeps every
whole page of a damaged file, where SQLite stops at the first bad one. It also reads a column whose rows differ in
type, and neither locks the file nor leaves a journal. It knows no table or column by name:

    pages = Pages(path, name)
    leaves = [number for number in pages.leaves(root_page) if number != LOST]
    decode(pages, leaves, width=3, wanted={0: "int", 2: "text"}).columns[2]
"""
