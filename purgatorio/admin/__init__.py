"""The operator's tools: looking inside, takedowns, verifying, backing up and webhooks."""
