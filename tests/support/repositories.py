"""Real git repositories, for builds to come from."""

import subprocess


class Repository:
    def __init__(self, folder):
        self.folder = folder
        self.url = folder.as_uri()
        folder.mkdir(parents=True, exist_ok=True)
        self.git("init", "--quiet", "--initial-branch=main")
        # As the hosting services do.
        self.git("config", "uploadpack.allowFilter", "true")

    def git(self, *words):
        identity = ("-c", "user.name=test", "-c", "user.email=test@example.org")
        command = ["git", *identity, *words]
        return subprocess.check_output(command, cwd=self.folder, text=True).strip()

    def commit(self, message, files=(), *options):
        for name, text in dict(files).items():
            (self.folder / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "--quiet", "--allow-empty", "--message", message, *options)
        return self.git("rev-parse", "HEAD")

    def merge(self, branch):
        self.git("merge", "--quiet", "--no-ff", "--no-edit", branch)
        return self.git("rev-parse", "HEAD")

    def at(self, revision):
        return f"git+{self.url}@{revision}"
