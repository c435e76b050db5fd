"""What the tasks share whose head is one linear layer on pooled features."""
