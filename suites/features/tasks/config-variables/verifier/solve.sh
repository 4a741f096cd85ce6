#!/bin/sh
git apply <<'PATCH'
--- a/shipit/config.py
+++ b/shipit/config.py
@@ -1,10 +1,48 @@
 """Deployment settings."""

 import json
+import re
+
+_OPENING = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)(\}|:?-)")


-def load(text):
+def _expand(text, at, variables, place, used=True, nested=False):
+    """The expansion of the text from `at`, and where it ends."""
+    result = ""
+    while at < len(text):
+        if nested and text[at] == "}":
+            return result, at + 1
+        if not text.startswith("${", at):
+            result += text[at]
+            at += 2 if text.startswith("$$", at) else 1
+            continue
+        match = _OPENING.match(text, at)
+        if not match:
+            raise ValueError(f"{place}: a malformed expansion")
+        (name, kind), at = match.groups(), match.end()
+        value = variables.get(name)
+        if kind != "}":
+            falls_back = value is None or (kind == ":-" and not value)
+            default, at = _expand(text, at, variables, place, used and falls_back, nested=True)
+            value = default if falls_back else value
+        elif value is None and used:
+            raise ValueError(f"{place}: {name} is not set")
+        result += value or ""
+    if nested:
+        raise ValueError(f"{place}: an unclosed expansion")
+    return result, at
+
+
+def _walk(value, variables, place=""):
+    if isinstance(value, dict):
+        return {k: _walk(v, variables, f"{place}.{k}" if place else k) for k, v in value.items()}
+    if isinstance(value, list):
+        return [_walk(v, variables, f"{place}[{n}]") for n, v in enumerate(value)]
+    return _expand(value, 0, variables, place)[0] if isinstance(value, str) else value
+
+
+def load(text, variables=None):
     settings = json.loads(text)
     if not isinstance(settings, dict):
         raise ValueError("the settings must be a JSON object")
-    return settings
+    return settings if variables is None else _walk(settings, variables)
PATCH
