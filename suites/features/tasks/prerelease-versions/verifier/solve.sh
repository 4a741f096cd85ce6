#!/bin/sh
git apply <<'PATCH'
--- a/shipit/versions.py
+++ b/shipit/versions.py
@@ -1,9 +1,22 @@
 """Release versions."""
+
+import re
+
+_NUMBER = "(?:0|[1-9][0-9]*)"
+_PART = f"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
+_VERSION = re.compile(
+    rf"v?({_NUMBER})\.({_NUMBER})\.({_NUMBER})(?:-({_PART}(?:\.{_PART})*))?"
+    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
+)


 def _key(version):
-    major, minor, patch = map(int, version.split("."))
-    return major, minor, patch
+    match = _VERSION.fullmatch(version)
+    if not match:
+        raise ValueError(f"not a version: {version!r}")
+    *numbers, pre = match.groups("")
+    parts = [(0, int(part)) if part.isdigit() else (1, part) for part in pre.split(".")]
+    return [*map(int, numbers)], not pre, parts


 def compare(left, right):
@@ -11,6 +24,7 @@
     return (_key(left) > _key(right)) - (_key(left) < _key(right))


-def latest(versions):
+def latest(versions, prereleases=False):
     """The newest version, or None if there is none."""
-    return max(versions, key=_key, default=None)
+    fit = [v for v in versions if _VERSION.fullmatch(v) and (prereleases or _key(v)[1])]
+    return max(fit, key=_key, default=None)
PATCH
