"""Kafka Connect plugins of one class, compiled with no JDK."""

import hashlib
import shutil
import subprocess

from tailrace.testing.sandbox.downloads import cached
from tailrace.testing.sandbox.java import classpath, java

_COMPILER = "org.eclipse.jdt:ecj:3.43.0"


def compiled_plugin(source, interface, libraries):
    """An archive that offers the source file's class as `interface`. `libraries` is a classpath."""

    def build(folder):
        classes = folder / "classes"
        compiler = [java(), "-jar", classpath(_COMPILER), "-21", "-proc:none", "-nowarn"]
        subprocess.run([*compiler, "-cp", libraries, "-d", classes, source], check=True)
        services = classes / "META-INF" / "services"
        services.mkdir(parents=True)
        (services / interface).write_text(f"{source.stem}\n")
        shutil.make_archive(folder / "plugin", "zip", classes)

    digest = hashlib.sha256(source.read_bytes()).hexdigest()[:16]
    return cached(f"java-plugin-{digest}", "a Java compiler", build) / "plugin.zip"
