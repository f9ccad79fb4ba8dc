engine_enabled = false
