#!/bin/sh
git apply <<'PATCH'
--- a/billing/money.py
+++ b/billing/money.py
@@ -1,4 +1,6 @@
 """Amounts of money, as whole cents."""
+
+import re


 def parse_cents(text):
@@ -6,8 +8,11 @@

     Spaces around it are ignored. Anything else, more than two decimals included, is a ValueError.
     """
-    units, _, fraction = text.strip().replace(",", "").partition(".")
-    return int(units) * 100 + int(fraction or 0)
+    match = re.fullmatch(r"(-?)(\d+|\d{1,3}(?:,\d{3})+)(?:\.(\d{1,2}))?", text.strip())
+    if not match:
+        raise ValueError(f"not an amount: {text!r}")
+    sign, units, fraction = match.groups("")
+    return int(sign + units.replace(",", "") + fraction.ljust(2, "0"))


 def format_cents(cents):
--- a/billing/statements.py
+++ b/billing/statements.py
@@ -1,5 +1,7 @@
 """Bank statements."""

+import csv
+import io
 from datetime import date

 from billing.money import parse_cents
@@ -11,8 +13,7 @@
     The header names the columns `date`, `payee` and `amount`, in any order and among others. Fields
     may be quoted as in RFC 4180. A byte order mark and blank lines are ignored.
     """
-    header, *lines = text.strip().split("\n")
-    rows = [dict(zip(header.split(","), line.split(","), strict=False)) for line in lines]
+    rows = csv.DictReader(io.StringIO(text.removeprefix("\ufeff").strip(), newline=""))
     return [(date.fromisoformat(row["date"]), row["payee"], parse_cents(row["amount"])) for row in rows]


PATCH
