"""Real workers under steady traffic and seeded faults, and a count of what arrived."""
