"""Each rule looks at `Facts` and yields the changes that it decides. None waits or sends."""
