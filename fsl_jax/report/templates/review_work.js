// The labels that the user has given: changing them, keeping them across a reload, and writing them as a table.
class Work {
  constructor(page) {
    this.page = page;
    this.key = `fsl_jax review ${location.pathname}`;
    let kept = null;
    try {
      kept = JSON.parse(localStorage.getItem(this.key));
    } catch {
      this.isKept = false;
    }
    // A new round starts clean, unless that would lose labels that were never saved.
    if (kept && kept.id !== page.id && kept.isSaved) kept = null;
    this.labels = new Map(kept?.labels);
    this.history = kept?.history ?? [];
    this.isSaved = kept?.isSaved ?? true;
  }

  // Each change is a path and its label, or null to clear it.
  change(changes) {
    if (!changes.length) return;
    this.history.push(changes.map(([path]) => [path, this.labels.get(path) ?? null]));
    this.#apply(changes);
  }

  undo() {
    if (this.history.length) this.#apply(this.history.pop());
  }

  #apply(changes) {
    for (const [path, label] of changes) label === null ? this.labels.delete(path) : this.labels.set(path, label);
    this.#keep(false);
  }

  #keep(isSaved) {
    this.isSaved = isSaved;
    // Where there is no room for the history, the labels still fit.
    this.isKept = [this.history.slice(-100), []].some((history) => {
      try {
        localStorage.setItem(this.key, JSON.stringify({ id: this.page.id, labels: [...this.labels], history, isSaved }));
        return true;
      } catch {
        return false;
      }
    });
  }

  get classes() {
    return [...new Set([...this.page.classes, ...this.labels.values()])];
  }

  save() {
    const isFormula = (text) => this.page.formulaStarts.includes(text.replace(/^'+/, "")[0]);
    const cell = (text) => `"${(isFormula(text) ? `'${text}` : text).replaceAll('"', '""')}"`;
    const rows = [...this.labels].map((row) => `${row.map(cell).join(",")}\n`);
    const link = document.createElement("a");
    link.href = URL.createObjectURL(new Blob(["path,label\n", ...rows], { type: "text/csv" }));
    link.download = "corrections.csv";
    link.click();
    this.#keep(true);
  }
}
