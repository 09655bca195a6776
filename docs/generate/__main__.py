from docs.generate import filled, pages

for page in pages():
    page.write_text(filled(page), encoding="utf-8", newline="\n")
