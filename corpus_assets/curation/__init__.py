"""Assets that narrow a row table: near-duplicate removal and decontamination."""
