"""What workflow engines, build tools and CI services say about a step that failed."""

from ...exits import DESCRIPTION_PATTERN as SIGNAL
from .formats import Notice

FORMATS = (
    Notice(
        markers=("HYDRA_FULL_ERROR",),  # Hydra catches the error, prints it and exits.
        first=r"Set the environment variable HYDRA_FULL_ERROR",
        example="Set the environment variable HYDRA_FULL_ERROR=1 for a complete stack trace.",
    ),
    Notice(
        markers=("a job execution failed",),  # Snakemake
        first=r"^Exiting because a job execution failed",
        example="Exiting because a job execution failed. Look above for error message",
    ),
    Notice(
        markers=("with an error exit status",),  # Nextflow. With "NOTE:" before it, the task is retried or ignored.
        first=r"^Process `.{1,300}` terminated with an error exit status \((?P<code>\d+)\)",
        quotes_output=True,
        example="  Process `ALIGN (1)` terminated with an error exit status (2)",
    ),
    Notice(
        markers=("Missing output file", "Process exceeded running time"),
        first=r"^(?P<message>Missing output file\(s\) `.+ expected by process .+|Process exceeded running time .+)",
        kind="exception",
        quotes_output=True,
        example="  Missing output file(s) `*.bam` expected by process `ALIGN (1)`",
    ),
    Notice(
        markers=("Pipeline completed with errors",),
        first=r"Pipeline completed with errors",
        example="-[nf-core/rnaseq] Pipeline completed with errors-",
    ),
    Notice(
        markers=(": *** ",),
        first=rf"make(?:\[\d+\])?: \*\*\* (?:\[.*\] (?:Error (?P<code>\d+)|(?P<signal>{SIGNAL}))|(?!Waiting|Deleting)(?P<message>.+))",
        example="make[1]: *** [Makefile:2: all] Error 3",
    ),
    Notice(
        markers=(
            "exit code",
            "Exit Code:",
            "Job failed",
            "non-zero code",
            "build stopped",
            "Finished: FAILURE",
            "exited with code",
        ),
        first=r"(?:Process completed with exit code|script returned exit code|Job failed: (?:command terminated with )?exit (?:code|status)"
        r"|^Exit Code: *|^(?:command terminated|Exited|Process finished) with exit code|ssh exited with exit code|^\S+ exited with code"
        r"|did not complete successfully: exit code:|returned a non-zero code:) (?P<code>-?[1-9]\d*)"
        r"|^ninja: build stopped|^Finished: FAILURE|^Job failed \(system failure\): (?P<message>.*)",
        example="##[error]Process completed with exit code 1.",
    ),
)
