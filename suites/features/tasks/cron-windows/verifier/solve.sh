#!/bin/sh
git apply <<'PATCH'
--- a/shipit/windows.py
+++ b/shipit/windows.py
@@ -1,10 +1,36 @@
 """When a deployment may start. Times are naive datetimes, in UTC."""

-from datetime import timedelta
+import re
+from datetime import datetime, time, timedelta
+
+_MONTHS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC"
+_FIELDS = [(0, 59, ""), (0, 23, ""), (1, 31, ""), (1, 12, _MONTHS), (0, 7, "SUN MON TUE WED THU FRI SAT")]
+
+
+def _values(field, low, high, names):
+    numbers = {name: number for number, name in enumerate(names.split(), low)}
+    values = set()
+    for item in field.upper().replace("*", f"{low}-{high}").split(","):
+        match = re.fullmatch(r"(\w+)(?:-(\w+)(?:/(\d+))?)?", item)
+        if not match:
+            raise ValueError(f"a malformed field: {field}")
+        first, last = (int(numbers.get(end, end)) for end in (match[1], match[2] or match[1]))
+        if not low <= first <= last <= high:
+            raise ValueError(f"out of range: {field}")
+        values.update(range(first, last + 1, int(match[3] or 1)))
+    return sorted(values)


 def next_window(schedule, after):
     """The first time, later than `after`, that fits the schedule."""
-    if schedule != "@hourly":
-        raise ValueError(f"unknown schedule: {schedule}")
-    return after.replace(minute=0, second=0, microsecond=0) + timedelta(hours=1)
+    fields = ("0 * * * *" if schedule == "@hourly" else schedule).split()
+    minutes, hours, days, months, weekdays = (_values(f, *r) for f, r in zip(fields, _FIELDS, strict=True))
+    combine = all if "*" in (fields[2], fields[4]) else any
+    for ahead in range(9 * 366):  # leap days can be eight years apart
+        day = after.date() + timedelta(ahead)
+        weekday_fits = day.isoweekday() % 7 in [weekday % 7 for weekday in weekdays]
+        if day.month in months and combine([day.day in days, weekday_fits]):
+            for moment in (datetime.combine(day, time(h, m)) for h in hours for m in minutes):
+                if moment > after:
+                    return moment
+    raise ValueError(f"the schedule never fires: {schedule}")
PATCH
