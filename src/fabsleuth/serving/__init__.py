"""What the web app and the MCP server share: who gets in, and running on an address."""
