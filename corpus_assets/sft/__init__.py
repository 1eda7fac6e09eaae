"""SFT packs: conversations with loss masks, packed into records."""
