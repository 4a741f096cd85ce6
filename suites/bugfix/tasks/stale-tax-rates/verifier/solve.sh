#!/bin/sh
git apply <<'PATCH'
--- a/billing/cache.py
+++ b/billing/cache.py
@@ -18,10 +18,9 @@

     def get(self, key, load):
         now = self._clock()
-        value, since = self._entries.get(key, (None, now))
-        if not value or now - since > self._ttl:
-            value = load()
-        self._entries[key] = (value, now)
+        self._entries = {k: entry for k, entry in self._entries.items() if now - entry[1] < self._ttl}
+        entry = self._entries.pop(key) if key in self._entries else (load(), now)
+        self._entries[key] = entry
         if len(self._entries) > self._size:
-            del self._entries[min(self._entries, key=lambda other: self._entries[other][1])]
-        return value
+            del self._entries[next(iter(self._entries))]
+        return entry[0]
PATCH
