"""Following rows through a job, by running again what that takes."""
