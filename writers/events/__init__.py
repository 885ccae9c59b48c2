"""What happens between a put and a writer: the storage, its history, and the cuts it makes."""
