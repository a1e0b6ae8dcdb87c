"""What on-demand help costs, and how often its search finds the right function.

    python benchmarks/tool_docs.py [TOOLS.json]

TOOLS.json is a list of MCP tool definitions. The requests are for github/github-mcp-server's.
Without it, only the installed packages are measured.
"""

import argparse
import importlib
import json
import re
import shlex
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

from legionpy import Agent, Sandbox, ToolSet, tool
from legionpy.testing import ScriptedModel

# The search was tuned on these, among others. Model-labelled.
REQUESTS = [
    ("open a new bug report", {"create_issue", "issue_write"}),
    ("merge a PR", {"merge_pull_request"}),
    ("who am I logged in as", {"get_me"}),
    ("read a file from the repo", {"get_file_contents"}),
    ("see why a CI job failed", {"get_job_logs"}),
    ("make a new branch", {"create_branch"}),
    ("find where a function is used in the code", {"search_code"}),
    ("leave a comment on an issue", {"add_issue_comment"}),
    ("what is the newest release", {"get_latest_release"}),
    ("clear all my notifications", {"mark_all_notifications_read"}),
    ("who last changed each line of a file", {"get_file_blame"}),
    ("commit several files at once", {"push_files"}),
    ("show the commit history of a branch", {"list_commits"}),
    ("ask someone to review my pull request", {"request_pull_request_reviewers"}),
    ("check for vulnerable dependencies", {"list_dependabot_alerts", "get_dependabot_alert"}),
    ("close an issue", {"update_issue_state", "issue_write"}),
    ("rerun a workflow", {"actions_run_trigger"}),
    ("copy a repository to my own account", {"fork_repository"}),
    ("who is on a team", {"get_team_members"}),
    ("get the diff of a pull request", {"pull_request_read"}),
    ("remove a file", {"delete_file"}),
    ("have any secrets been leaked", {"list_secret_scanning_alerts", "get_secret_scanning_alert"}),
    ("rename an issue", {"update_issue_title", "issue_write"}),
    ("mark a draft as ready for review", {"update_pull_request_draft_state"}),
    ("share a code snippet", {"create_gist"}),
    ("show the folder structure of a project", {"get_repository_tree"}),
    ("has this bug been reported before", {"find_duplicate", "search_issues"}),
    ("look up a person by name", {"search_users"}),
    ("who has access to this repository", {"list_repository_collaborators"}),
    ("stop watching a repository", {"manage_repository_notification_subscription"}),
]

# Not scored in tuning, but the thesaurus was written by one who had read them. Model-labelled.
HELD_OUT = [
    ("start a new repo", {"create_repository"}),
    ("propose my branch's changes for merging", {"create_pull_request"}),
    ("give an issue to a teammate", {"update_issue_assignees", "issue_write"}),
    ("react to an issue with a thumbs up", {"add_issue_reaction"}),
    ("answer a reviewer's comment", {"add_reply_to_pull_request_comment"}),
    ("which branches are there", {"list_branches"}),
    ("show the open pull requests", {"list_pull_requests", "search_pull_requests"}),
    ("edit a file and commit it", {"create_or_update_file", "push_files"}),
    ("what changed in this commit", {"get_commit"}),
    ("which teams do I belong to", {"get_teams"}),
    ("show my unread notifications", {"list_notifications"}),
    ("bring a PR up to date with its base", {"update_pull_request_branch"}),
    ("take my star off a repo", {"unstar_repository"}),
    ("find popular repos about machine learning", {"search_repositories"}),
    ("break an issue into smaller child tasks", {"add_sub_issue", "sub_issue_write"}),
    ("approve a pull request", {"create_pull_request_review", "pull_request_review_write"}),
    ("what labels does this repo have", {"list_label"}),
    ("see recent workflow runs", {"actions_list"}),
    ("which issues are blocking this one", {"issue_dependency_read"}),
    ("add an item to a project board", {"projects_write"}),
]

# For services that botocore describes. Written after the search was last tuned, so replace them
# if it is ever tuned on them. Model-labelled.
UNSEEN = {
    "secretsmanager": [
        ("read the database password", {"get_secret_value"}),
        ("store a new API key", {"create_secret", "put_secret_value"}),
        ("generate a strong password", {"get_random_password"}),
        ("I deleted a secret by mistake", {"restore_secret"}),
        ("change a password every month", {"rotate_secret"}),
        ("what secrets do we keep", {"list_secrets"}),
        ("copy a secret to another region", {"replicate_secret_to_regions"}),
        ("see older versions of a secret", {"list_secret_version_ids"}),
        ("stop rotating", {"cancel_rotate_secret"}),
        ("who may read this secret", {"get_resource_policy"}),
    ],
    "lambda": [
        ("run a function", {"invoke"}),
        ("deploy new code", {"update_function_code"}),
        ("raise the memory of a function", {"update_function_configuration"}),
        ("show all my functions", {"list_functions"}),
        ("trigger a function from a queue", {"create_event_source_mapping"}),
        ("limit how many run at the same time", {"put_function_concurrency"}),
        ("give a function a web address", {"create_function_url_config"}),
        ("point an alias at another version", {"update_alias"}),
        ("release a version", {"publish_version"}),
        ("what are my account's quotas", {"get_account_settings"}),
    ],
    "organizations": [
        ("ask another account to join us", {"invite_account_to_organization"}),
        ("say yes to an invitation", {"accept_handshake"}),
        ("turn down an invitation", {"decline_handshake"}),
        ("quit the organization", {"leave_organization"}),
        ("put an account in a different unit", {"move_account"}),
        ("apply a policy to an account", {"attach_policy"}),
        ("which policies affect this account", {"list_policies_for_target"}),
        ("what is above this unit", {"list_parents"}),
        ("rename a unit", {"update_organizational_unit"}),
        ("details of one account", {"describe_account"}),
    ],
    "workdocs": [
        ("make a directory", {"create_folder"}),
        ("what is inside this folder", {"describe_folder_contents"}),
        ("share a document with a colleague", {"add_resource_permissions"}),
        ("stop sharing with everyone", {"remove_all_resource_permissions"}),
        ("leave feedback on a document", {"create_comment"}),
        ("upload a file", {"initiate_document_version_upload"}),
        ("find documents that mention a word", {"search_resources"}),
        ("suspend a user", {"deactivate_user"}),
        ("who am I signed in as", {"get_current_user"}),
        ("what happened recently", {"describe_activities"}),
    ],
}

# For each package, a large class, a request, and what the search must show for it.
PACKAGES = {
    "sympy": ("Poly", "solve an equation", "solve("),
    "sqlalchemy": ("Select", "create an engine", "create_engine("),
    "stripe": ("Customer", "create a refund", "Refund.create("),
    "openai": ("OpenAI", "create a chat completion", ".create("),
    "pandas": ("DataFrame", "read a csv file", "read_csv("),
    "scipy": ("sparse.csr_array", "minimize a function", "minimize("),
}
PATIENCE = 60  # seconds for one package


@dataclass
class Figures:
    """Sizes are in characters."""

    functions: int
    schemas: int
    up_front: int
    module_help: int
    found: list[str]  # the requests that were answered in the top five


def prompt_size(tools: ToolSet) -> int:
    with Agent(ScriptedModel([]), tools=tools, tool_docs="on_demand") as agent:
        return len(agent.system_prompt())


def answered(box: Sandbox, requests: list[tuple[str, set[str]]]) -> list[str]:
    def top_five(request: str) -> list[str]:
        return re.findall(r"(?m)^\w+\.(\w+)\(", box.run(f"help({request!r})").stdout)[:5]

    return [text for text, right in requests if right & set(top_five(text))]


def measure(path: Path) -> Figures:
    tools = ToolSet.from_mcp(json.loads(path.read_text("utf-8")), "github")
    with Sandbox(tools) as box:
        return Figures(
            functions=len(tools.functions),
            schemas=len(json.dumps(tools.export("openai-chat"), separators=(",", ":"))),
            up_front=prompt_size(tools) - prompt_size(ToolSet()),
            module_help=len(box.run("help(github)").stdout),
            found=answered(box, REQUESTS + HELD_OUT),
        )


def service_tools(service: str) -> ToolSet:
    """From the description that botocore ships. No client is made."""
    import botocore.session

    model = botocore.session.get_session().get_service_model(service)
    definitions = [
        {
            "name": botocore.xform_name(each.name),
            "description": re.sub("<[^>]*>", "", each.documentation),
            "inputSchema": {
                "properties": {n: {} for n in getattr(each.input_shape, "members", ())}
            },
        }
        for each in map(model.operation_model, model.operation_names)
    ]
    return ToolSet.from_mcp(definitions, "service")


def time_package(name: str) -> None:
    """Prints this process's CPU seconds for each stage, as soon as it ends."""

    def lap(stage: str) -> None:
        nonlocal started
        print(json.dumps([stage, time.process_time() - started]), flush=True)
        started = time.process_time()

    with Sandbox([tool(shlex, name="words")]) as box:  # so that legionpy has loaded itself
        box.run("help('any words')")
    started = time.process_time()
    package = importlib.import_module(name)
    lap("import")
    large_class, request, right = PACKAGES[name]
    with Sandbox([tool(package)]) as box:
        box.run("1")
        lap("register")
        for stage, topic in (
            ("overview", name),
            ("class", f"{name}.{large_class}"),
            ("search", request),
        ):
            step = box.run(f"help({topic!r})")
            is_page = not step.stdout.startswith(("Best matches", "Nothing matches"))
            is_answer = right in step.stdout if stage == "search" else is_page
            lap(stage if is_answer and not step.error else f"{stage} (NOT ANSWERED)")


def report_packages() -> None:
    print("CPU seconds in the host, beyond the import:")
    for name in PACKAGES:
        command = [sys.executable, __file__, "--package", name]
        try:
            done = subprocess.run(command, capture_output=True, timeout=PATIENCE)
            output, problem = done.stdout, done.stderr.decode()[-300:] if done.returncode else ""
        except subprocess.TimeoutExpired as late:
            output, problem = late.stdout or b"", f"stopped after {PATIENCE} s"
        laps = dict(map(json.loads, output.splitlines()))
        total = problem or f"{sum(laps.values()) - laps['import']:.2f}"
        print(f"  {name}: {total} ({', '.join(f'{k} {v:.2f}' for k, v in laps.items())})")


def report_found(label: str, requests: list[tuple[str, set[str]]], found: list[str]) -> None:
    print(
        f"In the top five: {sum(text in found for text, _ in requests)} of the {len(requests)} "
        f"{label} requests"
    )
    print("".join(f"  missed: {text}\n" for text, _ in requests if text not in found), end="")


def report_unseen() -> None:
    found = []
    for service, requests in UNSEEN.items():
        with Sandbox(service_tools(service)) as box:
            found += answered(box, requests)
    report_found("unseen", [each for requests in UNSEEN.values() for each in requests], found)


def report_definitions(path: Path) -> None:
    figures = measure(path)
    print(f"{figures.functions} tools as OpenAI schemas: {figures.schemas:,} characters")
    sizes = {"Added to the prompt": figures.up_front, "help(module)": figures.module_help}
    for label, size in sizes.items():
        print(f"{label}: {size:,} characters, {size / figures.schemas:.1%}")
    report_found("tuning", REQUESTS, figures.found)
    report_found("held-out", HELD_OUT, figures.found)


def main() -> None:
    parser = argparse.ArgumentParser(description="What on-demand help costs, and what it finds.")
    parser.add_argument("tools", type=Path, nargs="?", help="a JSON list of MCP tool definitions")
    parser.add_argument("--package", choices=PACKAGES, help="only time this one, in this process")
    options = parser.parse_args()
    if options.package:
        time_package(options.package)
        return
    if options.tools:
        report_definitions(options.tools)
    report_unseen()
    report_packages()


if __name__ == "__main__":
    main()
