"""Settings for what outlives the process."""

from sidecar.config.section import MIB, Count, Seconds, Section


class IdempotencySettings(Section, frozen=True):
    max_age: Seconds = 3_600
    max_bytes: Count = 16 * MIB
    max_disk_bytes: Count = 2048 * MIB
    redis_url: str | None = None
    redis_password_file: str | None = None


class SpoolSettings(Section, frozen=True):
    max_bytes: Count = 4096 * MIB
