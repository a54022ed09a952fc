"""What was learned and who is writing what: in memory, or shared through Redis."""
