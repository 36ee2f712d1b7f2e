"""Presents what the compiler did: tables, pictures, the workbook and the page."""
