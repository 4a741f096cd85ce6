#!/bin/sh
git apply <<'PATCH'
--- a/shipit/plan.py
+++ b/shipit/plan.py
@@ -4,3 +4,42 @@
 def services(needs):
     """Every service that is named, in alphabetical order."""
     return sorted({*needs, *(name for names in needs.values() for name in names)})
+
+
+class CycleError(ValueError):
+    def __init__(self, cycle):
+        super().__init__("a cycle: " + " -> ".join(cycle))
+        self.cycle = cycle
+
+
+def _cycle(waiting):
+    seen, name = {}, min(waiting)
+    while name not in seen:
+        seen[name] = len(seen)
+        name = min(waiting[name])
+    cycle = list(seen)[seen[name] :]
+    first = cycle.index(min(cycle))
+    return cycle[first:] + cycle[:first]
+
+
+def waves(needs, only=None, width=None):
+    if width is not None and width < 1:
+        raise ValueError("the width must be at least 1")
+    known = {name: set(needs.get(name, ())) for name in services(needs)}
+    waiting, wanted = {}, list(known if only is None else only)
+    while wanted:
+        name = wanted.pop()
+        if name not in waiting:
+            waiting[name] = known[name]
+            wanted += known[name]
+    plan = []
+    while waiting:
+        wave = sorted(name for name, left in waiting.items() if not left)[:width]
+        if not wave:
+            raise CycleError(_cycle(waiting))
+        plan.append(wave)
+        for name in wave:
+            del waiting[name]
+        for left in waiting.values():
+            left.difference_update(wave)
+    return plan
PATCH
