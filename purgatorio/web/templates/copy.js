// The pages work without this, so it is what shows the buttons.
for (const button of document.querySelectorAll(".command button")) {
  const code = button.nextElementSibling;
  button.hidden = false;
  button.onclick = async () => {
    getSelection().selectAllChildren(code);
    // Plain http has no navigator.clipboard.
    await (navigator.clipboard?.writeText(code.textContent) ?? document.execCommand("copy"));
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 2000);
  };
}
