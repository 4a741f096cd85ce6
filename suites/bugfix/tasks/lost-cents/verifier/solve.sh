#!/bin/sh
git apply <<'PATCH'
--- a/billing/money.py
+++ b/billing/money.py
@@ -25,4 +25,10 @@
     total = sum(weights)
     if total == 0:
         raise ValueError("the weights add up to 0")
-    return [round(cents * weight / total) for weight in weights]
+    if cents < 0:
+        return [-share for share in allocate(-cents, weights)]
+    shares = [cents * weight // total for weight in weights]
+    by_loss = sorted(range(len(weights)), key=lambda n: -(cents * weights[n] % total))
+    for n in by_loss[: cents - sum(shares)]:
+        shares[n] += 1
+    return shares
--- a/billing/invoices.py
+++ b/billing/invoices.py
@@ -10,4 +10,4 @@

 def instalments(cents, count):
     """An amount in `count` payments that differ by a cent at most, the larger ones first."""
-    return [round(cents / count)] * count
+    return allocate(cents, [1] * count)
PATCH
