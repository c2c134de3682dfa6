"""One module for each kind of job. They import torch only when a job runs."""
