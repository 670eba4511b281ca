"""Pictures of clouds, drawn without torch and without a display."""
