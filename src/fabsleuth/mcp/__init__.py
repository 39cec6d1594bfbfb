"""The MCP server: every tool, and `ask`, for a user's own assistant."""
