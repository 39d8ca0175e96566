"""One conversation: memory, prompts, reflection and action parsing."""
