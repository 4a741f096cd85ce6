#!/bin/sh
git apply <<'PATCH'
--- a/shipit/bundle.py
+++ b/shipit/bundle.py
@@ -1,7 +1,38 @@
 """Which files go into a release. Paths are relative, use forward slashes, and name files."""
+
+import re
+
+
+def _segment(text):
+    wild = {"*": "[^/]*", "?": "[^/]"}
+    return "".join(wild.get(token) or re.escape(token[-1]) for token in re.findall(r"\\.|.", text))
+
+
+def _rules(ignore):
+    for raw in ignore.splitlines():
+        line = re.sub(r"(?<!\\) +$", "", raw)
+        if not line or line.startswith("#"):
+            continue
+        body = line.removeprefix("!").removesuffix("/")
+        *folders, name = (body.removeprefix("/") if "/" in body else f"**/{body}").split("/")
+        pattern = "".join("(?:.+/)?" if part == "**" else _segment(part) + "/" for part in folders)
+        pattern += ".+" if name == "**" else _segment(name)
+        yield re.compile(pattern), not line.startswith("!"), line.endswith("/")
+
+
+def _ignored(path, rules):
+    parts = path.split("/")
+    for depth in range(1, len(parts) + 1):
+        verdict = False
+        for pattern, ignores, folders_only in rules:
+            if (depth < len(parts) or not folders_only) and pattern.fullmatch("/".join(parts[:depth])):
+                verdict = ignores
+        if verdict:
+            return True
+    return False


 def select(paths, ignore=""):
     """The paths to ship, in their order. `ignore` is the text of a .shipignore file."""
-    ignored = set(ignore.splitlines())
-    return [path for path in paths if path not in ignored]
+    rules = list(_rules(ignore))
+    return [path for path in paths if not _ignored(path, rules)]
PATCH
