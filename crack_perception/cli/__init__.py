"""The `crack-perception` command. Each command imports its heavy libraries only when it runs."""
