#!/bin/sh
git apply <<'PATCH'
--- a/billing/webhooks.py
+++ b/billing/webhooks.py
@@ -22,9 +22,13 @@
     for attempt in range(1, attempts + 1):
         try:
             status = send()
-            if status == 200:
+        except (ConnectionError, TimeoutError):
+            status = None
+        else:
+            if 200 <= status < 300:
                 return attempt
-        except Exception:
-            pass
-        sleep(2**attempt // 2)
+            if status != 429 and status < 500:
+                raise DeliveryError(attempt, status)
+        if attempt < attempts:
+            sleep(min(30, 2 ** (attempt - 1)))
     raise DeliveryError(attempts, status)
PATCH
