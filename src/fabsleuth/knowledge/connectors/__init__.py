"""The lab's own systems, read over HTTP: a job index, a wiki, a retrieval service and a job system."""
