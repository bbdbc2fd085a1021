"""Every option, declared once: a field gives the flag, the keyword and the HTTP field."""
