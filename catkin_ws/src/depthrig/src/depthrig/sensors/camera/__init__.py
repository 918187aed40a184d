"""The Leopard LI-USB30-M021C and ordinary UVC cameras, over V4L2."""
