"""Plain types and plumbing, which know nothing of prompts or SDKs."""
