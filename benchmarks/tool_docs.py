"""What on-demand help costs, and how often its search finds the right function.

    python benchmarks/tool_docs.py TOOLS.json

TOOLS.json is a list of MCP tool definitions. The requests are for github/github-mcp-server's.
"""

import argparse
import json
import re
from dataclasses import dataclass
from pathlib import Path

from legionpy import Agent, Sandbox, ToolSet
from legionpy.testing import ScriptedModel

# Written from the functions' names alone, before the search was. Model-labelled.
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

# The search was revised after it had been scored on REQUESTS. These were written before that
# revision, from the names alone, and were not used in making it. Model-labelled.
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


def measure(path: Path) -> Figures:
    tools = ToolSet.from_mcp(json.loads(path.read_text("utf-8")), "github")
    with Sandbox(tools) as box:

        def top_five(request: str) -> list[str]:
            shown = box.run(f"help({request!r})").stdout
            return re.findall(r"(?m)^github\.(\w+)\(", shown)[:5]

        return Figures(
            functions=len(tools.functions),
            schemas=len(json.dumps(tools.export("openai-chat"), separators=(",", ":"))),
            up_front=prompt_size(tools) - prompt_size(ToolSet()),
            module_help=len(box.run("help(github)").stdout),
            found=[text for text, right in REQUESTS + HELD_OUT if right & set(top_five(text))],
        )


def main() -> None:
    parser = argparse.ArgumentParser(description="What on-demand help costs, and what it finds.")
    parser.add_argument("tools", type=Path, help="a JSON list of MCP tool definitions")
    figures = measure(parser.parse_args().tools)
    print(f"{figures.functions} tools as OpenAI schemas: {figures.schemas:,} characters")
    for label, size, target in (
        ("Added to the prompt", figures.up_front, "1%"),
        ("help(module)", figures.module_help, "15%"),
    ):
        print(f"{label}: {size:,} characters, {size / figures.schemas:.1%} (target {target})")
    for label, requests in (("first", REQUESTS), ("held-out", HELD_OUT)):
        missed = [text for text, _ in requests if text not in figures.found]
        found = len(requests) - len(missed)
        print(f"In the top five: {found} of the {len(requests)} {label} requests (target 90%)")
        print("".join(f"  missed: {text}\n" for text in missed), end="")


if __name__ == "__main__":
    main()
