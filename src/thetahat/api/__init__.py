"""The public verbs: `fit`, `posterior`, `compare`, `study` and the information measures."""
