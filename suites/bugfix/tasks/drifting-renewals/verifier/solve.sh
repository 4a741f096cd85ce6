#!/bin/sh
git apply <<'PATCH'
--- a/billing/schedule.py
+++ b/billing/schedule.py
@@ -15,17 +15,14 @@

 def renewals(start, count, every=1):
     """The first `count` renewals after `start`, `every` months apart."""
-    days = []
-    for _ in range(count):
-        start = add_months(start, every)
-        days.append(start)
-    return days
+    return [add_months(start, n * every) for n in range(1, count + 1)]


 def current_period(start, today, every=1):
     """The period that holds `today`, as its first day and the first day of the next."""
     if today < start:
         raise ValueError("the subscription has not started")
-    while add_months(start, every) <= today:
-        start = add_months(start, every)
-    return start, add_months(start, every)
+    months = 0
+    while add_months(start, months + every) <= today:
+        months += every
+    return add_months(start, months), add_months(start, months + every)
PATCH
