"""What is read from a repository: skills, their earlier versions, cases and suites."""
