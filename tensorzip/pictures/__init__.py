"""Pictures as people see them: reading their files, writing PNG, and reducing them to a palette."""
