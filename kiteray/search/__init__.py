"""The anytime search that trains a shortlist: its candidates, its policy, its costs and its runner."""
