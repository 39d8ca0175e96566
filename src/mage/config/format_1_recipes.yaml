# A run of format 1 does not name its shipped recipe, but it holds the description that the recipe had then.
a100x8: Kuhn poker with all of Qwen3-4B trained, sharded over eight 80 GB A100s. Start it with torchrun.
alfworld: ALFWorld with the starter model on a CPU. Needs the alfworld extra, and env.data or ALFWORLD_DATA.
alfworld-paper: ALFWorld under the paper's protocol. Needs env.data or ALFWORLD_DATA, and GPUs.
kuhn: Kuhn poker with the embedded starter model. The demo.
kuhn-evolve: Kuhn poker against an evolving pool, scored on held-out opponents.
kuhn-paper: Kuhn poker under the paper's protocol (Qwen3-4B, 8 GPUs).
kuhn-playbook: Kuhn poker with one recent reflection and a playbook, against opponents that switch.
kuhn-smollm: Kuhn poker with SmolLM2-135M-Instruct and LoRA, on a CPU.
micro: Squad combat against five hidden enemy styles, for the starter model on a CPU.
paper: The paper's protocol for Qwen3-4B on 8 GPUs, which the *-paper recipes extend.
sokoban: One-box Sokoban rooms, seen in part, for the starter model on a CPU.
sokoban-paper: The paper's Sokoban, with 6x6 rooms and 2 boxes. Needs GPUs.
tictactoe: Tic-Tac-Toe against an evolving pool, with the starter model on a CPU.
tictactoe-adapt: A second stage for a tictactoe run, named by training.start_from, where memory pays.
tictactoe-paper: Tic-Tac-Toe under the paper's protocol (Qwen3-4B, 8 GPUs).
webshop: WebShop on short pages, with the starter model on a CPU. Set env.data for the real catalogue.
webshop-paper: WebShop under the paper's protocol. Needs env.data and GPUs.
