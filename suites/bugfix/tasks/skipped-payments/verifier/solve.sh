#!/bin/sh
git apply <<'PATCH'
--- a/billing/paging.py
+++ b/billing/paging.py
@@ -7,11 +7,12 @@
     The cursor is an opaque string, or None on the last page. It stays right when payments are added
     or deleted between calls: the next page starts just after the last payment that was returned.
     """
-    ordered = sorted(payments, key=lambda payment: payment["at"])
+    ordered = sorted(payments, key=lambda payment: (payment["at"], payment["id"]))
     if cursor is not None:
-        ordered = [payment for payment in ordered if payment["at"] > int(cursor)]
+        last = tuple(map(int, cursor.split(":")))
+        ordered = [payment for payment in ordered if (payment["at"], payment["id"]) > last]
     rows = ordered[:size]
-    return rows, str(rows[-1]["at"]) if len(rows) == size else None
+    return rows, "{at}:{id}".format(**rows[-1]) if len(ordered) > size else None


 def export(payments, size=100):
PATCH
