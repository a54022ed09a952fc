"""What was learned and who is writing what: in memory, or shared through a SQLite file or Redis."""
